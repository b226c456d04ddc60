step_case <- function(name, formula, direction, k = 2, weights = NULL, drop = NULL) {
  data <- read(name)
  data <- na.omit(data[setdiff(names(data), drop)])
  w <- if (!is.null(weights)) data[[weights]]
  upper <- formula(terms(as.formula(formula), data = data))
  start <- if (direction == "forward") update(upper, . ~ 1) else upper
  fit <- do.call(lm, list(start, data, weights = w))
  end <- step(fit, scope = list(lower = ~1, upper = upper), direction = direction, k = k, trace = 0)
  list(
    data = name, formula = formula, direction = direction, k = k, drop = I(as.character(drop)),
    weights = if (is.null(weights)) NA else weights,
    moves = I(as.character(end$anova$Step[-1])), rss = I(end$anova$`Resid. Dev`), aic = AIC(end)
  )
}

each_way <- function(...) lapply(c("both", "forward", "backward"), function(d) step_case(direction = d, ...))
save(c(
  each_way("hitters", "Salary ~ .", drop = "Player"),
  each_way("uscrime", "y ~ .", k = 4),
  each_way("diabetes64", "y ~ ."),
  each_way("fls_growth", "y ~ .", drop = "country"),
  each_way("mtcars", "mpg ~ (wt + hp + qsec + factor(am))^2 + I(wt^2) + factor(cyl)", weights = "drat"),
  each_way("mtcars", "mpg ~ factor(cyl) * factor(gear) + disp + qsec"),
  each_way("prestige", "prestige ~ type * log(income) * education + poly(women, 2)"),
  each_way("airquality", "Ozone ~ Solar.R * Wind * Temp + factor(Month) * Wind + Day"),
  list(step_case("ames", "log(Sale_Price) ~ .", "both", k = 8))
), "steps")
