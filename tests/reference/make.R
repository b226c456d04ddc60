# Writes R's answers for the tests. From the project's root: Rscript tests/reference/make.R
# Needs leaps, car, MASS and jsonlite.
read <- function(name) {
  read.csv(file.path("..", "shared", "data", paste0(name, ".csv")), na.strings = "")
}
save <- function(value, name) {
  lines <- sapply(value, jsonlite::toJSON, digits = NA, auto_unbox = TRUE, na = "null")
  writeLines(c("[", paste(lines, collapse = ",\n"), "]"), file.path("tests", "reference", paste0(name, ".json")))
}
source("tests/reference/fits.R")
source("tests/reference/searches.R")
source("tests/reference/steps.R")
source("tests/reference/inference.R")
source("tests/reference/rank.R")
source("tests/reference/bases.R")
