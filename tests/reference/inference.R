shown_rows <- c(2, 7, 19, 33)
columns <- function(table) unname(as.list(as.data.frame(table)))

inference_case <- function(name, formula, smaller, weights, gaps) {
  data <- read(name)
  # The tests make the same weights and gaps.
  data$w <- if (weights) 1 + seq_len(nrow(data)) %% 3 / 2 else 1
  formula <- as.formula(formula)
  variables <- all.vars(formula)
  if (gaps) for (i in seq_along(variables)) data[3 * i + 1, variables[i]] <- NA
  fit <- lm(formula, data, weights = w)
  used <- data[names(residuals(fit)), ]
  small <- lm(update(formula, smaller), used, weights = w)
  factors <- names(fit$contrasts)
  # With aliased columns car refits through glm, but cannot do so itself when rows are missing.
  by_car <- function(type) {
    sums <- if (type == 3 && length(factors)) sapply(factors, function(f) "contr.sum", simplify = FALSE)
    if (!anyNA(coef(fit))) return(car::Anova(lm(formula, used, weights = w, contrasts = sums), type = type))
    refit <- glm(formula, data = used, weights = w, contrasts = sums)
    car::Anova(refit, type = type, test.statistic = "F", singular.ok = TRUE)
  }
  type2 <- by_car(2)
  type3 <- by_car(3)
  interval <- function(kind) columns(suppressWarnings(predict(fit, data[shown_rows, ], interval = kind, level = 0.9)))
  gvif <- if (!anyNA(coef(fit)) && length(labels(terms(fit))) > 1) as.matrix(suppressMessages(suppressWarnings(car::vif(fit))))[, 1]
  measures <- cbind(hatvalues(fit), rstandard(fit), rstudent(fit), cooks.distance(fit), dffits(fit))
  list(
    data = name, formula = deparse1(formula), smaller = deparse1(formula(small)), weights = weights, gaps = gaps,
    variables = variables, confint = columns(confint(fit, level = 0.9)), vcov = unname(vcov(fit)[2, ]),
    confidence = interval("confidence"), prediction = interval("prediction"),
    type1 = columns(anova(fit)[c(1, 2, 4, 5)]), type2 = columns(type2[c(2, 1, 3, 4)]),
    type3 = columns(type3[rownames(type3) != "(Intercept)", c(2, 1, 3, 4)]),
    nested = columns(anova(small, fit)), lr = 2 * as.numeric(logLik(fit) - logLik(small)),
    influence = columns(measures[shown_rows, ]), press = sum((weighted.residuals(fit) / (1 - hatvalues(fit)))^2),
    most_leverage = max(hatvalues(fit)), vif = I(unname(as.numeric(gvif)))
  )
}

grid <- list(
  c("moore", "conformity ~ fcategory * partner.status", ". ~ . - fcategory:partner.status"),
  c("moore", "conformity ~ fscore + fcategory + partner.status - 1", ". ~ fscore - 1"),
  c("moore", "conformity ~ fcategory * factor(fscore > 45) + partner.status", ". ~ fcategory"),
  c("prestige", "prestige ~ type * (education + log(income))", ". ~ education"),
  c("prestige", "prestige ~ poly(education, 3, raw = TRUE) + women + I(women^2) + offset(income / 999)", ". ~ . - I(women^2)"),
  c("prestige", "prestige ~ type * education + type * I(education^2)", ". ~ type + education"),
  c("duncan", "prestige ~ income + education + type", ". ~ 1"),
  c("duncan", "prestige ~ type * factor(education > 60) + income", ". ~ income"),
  c("duncan", "prestige ~ income + I(2 * income - 1) + education", ". ~ education"),
  c("airquality", "log(Ozone) ~ Solar.R + Wind * Temp + factor(Month)", ". ~ Wind"),
  c("airquality", "Ozone ~ 0 + Wind + I(Wind^2) + Temp", ". ~ 0 + Temp"),
  c("nba2020", "Spread ~ P2p + P3p + OREB + Outcome * AST + Team", ". ~ . - Team"),
  c("nba2020", "PTS ~ factor(MIN) * Team + FTp", ". ~ Team")
)
options <- expand.grid(weights = c(FALSE, TRUE), gaps = c(FALSE, TRUE))
save(unlist(lapply(grid, function(g) lapply(seq_len(nrow(options)), function(i) {
  inference_case(g[1], g[2], g[3], options$weights[i], options$gaps[i])
})), recursive = FALSE), "inference")

ridge <- MASS::lm.ridge(y ~ ., read("cement"), lambda = c(0, 0.01, 1, 50))
save(list(list(penalties = ridge$lambda, coef = unname(coef(ridge)), gcv = unname(ridge$GCV))), "ridge")
