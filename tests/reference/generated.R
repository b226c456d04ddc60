# Fits the formulas that tests/generated.py draws, and prints a line of JSON for each.
library(splines)
Sys.setenv(TZ = "UTC")
options(warn = -1)
job <- jsonlite::read_json(commandArgs(TRUE)[1])

as_frame <- function(columns) {
  frame <- as.data.frame(lapply(columns, function(v) unlist(lapply(v, function(e) if (is.null(e)) NA else e))))
  for (name in names(job$levels)) frame[[name]] <- factor(frame[[name]], unlist(job$levels[[name]]), ordered = name == "o")
  transform(frame, day = as.Date(day), end = as.Date(end), t = as.POSIXct(t, tz = "UTC"))
}
frames <- lapply(job$frames, as_frame)
training <- seq_len(job$rows)

# A row can be estimated if it is a combination of the training rows.
estimable <- function(fit, new) {
  right <- delete.response(terms(fit))
  rows <- model.frame(right, new, na.action = na.pass, xlev = fit$xlevels)
  X <- model.matrix(fit)
  size <- pmax(sqrt(colSums(X^2)), 1e-300)
  wanted <- t(model.matrix(right, rows, contrasts.arg = fit$contrasts)) / size
  # R passes over a missing value in an aliased column.
  hidden <- is.na(colSums(wanted)) & !is.na(as.numeric(predict(fit, new)))
  wanted[!is.finite(wanted)] <- 0
  parts <- svd(t(X) / size)$u[, seq_len(fit$rank), drop = FALSE]
  left <- wanted - parts %*% crossprod(parts, wanted)
  unname(colSums(abs(left)) <= 1e-9 * colSums(abs(wanted)) & !hidden)
}

answer <- function(case) {
  frame <- frames[[case$frame + 1]]
  fit <- lm(as.formula(case$formula), frame[training, ])
  new <- frame[-training, ]
  used <- as.integer(names(residuals(fit)))
  prediction <- tryCatch(
    list(predicted = I(as.numeric(predict(fit, new))), estimable = I(estimable(fit, new))),
    error = function(e) NULL
  )
  c(list(
    dropped = I(setdiff(training, used) - 1), rank = fit$rank, rss = sum(as.numeric(residuals(fit))^2),
    fitted = I(as.numeric(fitted(fit))[match(seq_len(job$copies), used)])
  ), prediction)
}

for (case in job$cases) {
  result <- tryCatch(answer(case), error = function(e) list(error = conditionMessage(e)))
  writeLines(jsonlite::toJSON(result, digits = I(11), auto_unbox = TRUE, na = "null"))
}
