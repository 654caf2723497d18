# R's answers for tests/plasma: Rscript make_answers.R
library(e1071)
set.seed(4)
fitted <- function(n_controls, n_cases, cost, gamma, epsilon) {
  y <- rep(0:1, c(n_controls, n_cases))
  draw <- function(y) round(matrix(rnorm(6 * length(y), -4, 1:6 / 3), ncol = 6, byrow = TRUE) + 1.5 * y, 3)
  x <- draw(y)
  new <- draw(rep(0:1, 4))
  model <- svm(x, y, type = "eps-regression", cost = cost, gamma = gamma, epsilon = epsilon, tolerance = 1e-6)
  p <- apply(x, 2, function(v) t.test(v[y == 1], v[y == 0])$p.value)
  list(x = x, y = y, new = new, setting = c(cost, gamma, epsilon), scores = unname(predict(model, new)),
       fdr = p.adjust(p, "BH"))
}
answers <- list(paper = fitted(4, 4, 0.1, 0.03, 0.9), uneven = fitted(21, 9, 0.1, 0.03, 0.9),
                tuned = fitted(10, 10, 10, 0.3, 0.1))
jsonlite::write_json(answers, "answers/e1071.json", digits = 10)
