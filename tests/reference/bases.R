# Splines and contrasts, whose coefficients depend on the basis. It needs only R's own data.
library(splines)
cars <- transform(mtcars, o = ordered(gear))
basis_case <- function(term) {
  formula <- paste("mpg ~", term)
  fit <- lm(as.formula(formula), cars)
  new <- transform(head(cars, 4), wt = c(0.5, 2, 5, 7))
  list(formula = formula, coef = unname(coef(fit)), predicted = unname(suppressWarnings(predict(fit, new))))
}

save(lapply(c(
  "ns(wt, 1)", "ns(wt, df = 4)", "ns(wt, knots = c(3, 2.5), Boundary.knots = c(2, 5))",
  "0 + ns(wt, 3, intercept = TRUE)", "bs(wt, degree = 1, knots = 5)", "bs(wt, 5)",
  "bs(wt, df = 4, Boundary.knots = c(2, 5))", "poly(wt, deg = 3)", "scale(wt, FALSE)",
  "ordered(cyl)", "C(o, sum)", "C(o, helmert)", "C(o, poly)", "C(o, contr.SAS)",
  "C(o, contr.treatment, base = 2)", "interaction(vs, am)", "0 + relevel(factor(cyl), '6')"
), basis_case), "bases")
