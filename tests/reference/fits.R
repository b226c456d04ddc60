fit_case <- function(name, formula, weights = NULL) {
  data <- read(name)
  w <- if (!is.null(weights)) data[[weights]]
  fit <- do.call(lm, list(as.formula(formula), data, weights = w))
  # Current R takes the offset out of R squared and F; 4.2 does not.
  net <- fit
  if (!is.null(fit$offset)) net <- modifyList(fit, list(offset = NULL, fitted.values = fitted(fit) - fit$offset))
  s <- summary(net)
  list(
    data = name, formula = formula, weights = if (is.null(weights)) NA else weights,
    coef = I(unname(coef(fit))), std_error = I(unname(sqrt(diag(vcov(fit))))),
    p = I(unname(s$coefficients[, 4])), nobs = nobs(fit), df_resid = df.residual(fit),
    sigma = s$sigma, r2 = s$r.squared, adj_r2 = s$adj.r.squared,
    f_statistic = if (is.null(s$fstatistic)) NA else unname(s$fstatistic[1]),
    loglik = as.numeric(logLik(fit)), aic = AIC(fit), bic = BIC(fit),
    residuals = unname(head(residuals(fit), 8)),
    predicted = unname(suppressWarnings(predict(fit, data[c(5, 1, 6, 30), ])))
  )
}

save(list(
  fit_case("mtcars", "mpg ~ disp + hp"),
  fit_case("mtcars", "mpg ~ 1"),
  fit_case("mtcars", "mpg ~ . - model"),
  fit_case("mtcars", "mpg ~ disp + hp + am + cyl * vs", "wt"),
  fit_case("mtcars", "mpg ~ disp + hp", "am"),
  fit_case("mtcars", "mpg ~ disp + hp + am + as.factor(cyl) - 1"),
  fit_case("mtcars", "mpg ~ 0 + factor(cyl) + factor(gear) + wt"),
  fit_case("mtcars", "mpg ~ 0 + wt + wt:factor(cyl)"),
  fit_case("mtcars", "mpg ~ factor(cyl) * factor(gear)"),
  fit_case("mtcars", "mpg ~ factor(cyl):factor(am)"),
  fit_case("mtcars", "mpg ~ factor(cyl) / wt"),
  fit_case("mtcars", "mpg ~ factor(am) + wt %in% factor(am)"),
  fit_case("mtcars", "mpg ~ (wt + hp + qsec)^2 - wt:hp"),
  fit_case("mtcars", "log(mpg) ~ I(2*wt^2) + I((2*hp)^2) + I(-qsec^2/2^3) + sqrt(disp)"),
  fit_case("mtcars", "100/mpg ~ poly(wt, 3) + poly(hp, 2, raw = TRUE)"),
  fit_case("mtcars", "mpg ~ poly(wt, 2, raw = T) * factor(am)"),
  fit_case("mtcars", "mpg ~ wt + I(2*wt + 5) + hp"),
  fit_case("mtcars", "mpg ~ I(hp > 100 & wt < 3 | carb == 8) + log(disp, 2) + ifelse(vs == 1, wt, 0)"),
  fit_case("mtcars", "mpg ~ relevel(factor(cyl), ref = '8') + factor(gear, levels = c(5, 3, 4))"),
  fit_case("airquality", "Ozone ~ ."),
  fit_case("airquality", "log(Solar.R + 10) ~ ."),
  fit_case("airquality", "Temp ~ scale(Solar.R) + log(Ozone) + factor(Month)", "Wind"),
  fit_case("airquality", "Temp ~ I(Ozone > 40) + scale(Wind, scale = FALSE)"),
  fit_case("prestige", "prestige ~ type * log(income) + education", "census"),
  fit_case("prestige", "prestige ~ education + women + offset(income / 1000)"),
  fit_case("moore", "conformity ~ fcategory * partner.status + fscore"),
  fit_case("hitters", "Salary ~ League * Division + Hits * NewLeague")
), "fits")
