# leaps finds the best few of each size, and lm measures them. Every term here is one column.
search_case <- function(name, formula) {
  data <- na.omit(read(name))
  formula <- as.formula(formula)
  labels <- attr(terms(formula, data = data), "term.labels")
  response <- all.vars(formula)[1]
  full <- lm(reformulate(labels, response), data)
  found <- leaps::regsubsets(model.matrix(full)[, -1], data[[response]], nbest = 10,
                             nvmax = length(labels), really.big = TRUE)
  fold <- (seq_len(nrow(data)) - 1) %% 10
  measure <- function(chosen) {
    f <- reformulate(labels[chosen], response)
    fit <- lm(f, data)
    held_out <- sapply(0:9, function(k) {
      sum((data[[response]][fold == k] - predict(lm(f, data[fold != k, ]), data[fold == k, ]))^2)
    })
    list(
      terms = I(labels[chosen]), rss = deviance(fit), r2 = summary(fit)$r.squared,
      adj_r2 = summary(fit)$adj.r.squared, aic = AIC(fit), bic = BIC(fit),
      cp = deviance(fit) / sigma(full)^2 - nrow(data) + 2 * fit$rank,
      cv = sum(held_out) / nrow(data), loo = mean((residuals(fit) / (1 - hatvalues(fit)))^2),
      max_vif = if (sum(chosen) > 1) max(car::vif(fit)) else 1,
      condition = kappa(scale(model.matrix(fit)[, -1]), exact = TRUE)
    )
  }
  which <- summary(found)$which[, -1]
  models <- lapply(seq_len(nrow(which)), function(i) measure(which[i, ]))
  top <- function(name, sign = 1) {
    lapply(models[order(sign * sapply(models, `[[`, name))[1:10]], `[[`, "terms")
  }
  list(
    data = name, formula = format(formula), per_size = models[!duplicated(rowSums(which))],
    top = list(aic = top("aic"), bic = top("bic"), cp = top("cp"), adj_r2 = top("adj_r2", -1))
  )
}

save(list(
  search_case("hitters", "Salary ~ . - Player"),
  search_case("uscrime", "y ~ ."),
  search_case("prostate", "lpsa ~ . - train"),
  search_case("mtcars", "mpg ~ . - model")
), "searches")
