# The clinical paper's protocol in R: 200 splits of 80/20, 1,000 bootstraps, five classifiers on two sets of markers.
suppressPackageStartupMessages({ library(caret); library(glmnet); library(pROC) })

# caret's own naive Bayes needs packages that Debian lacks. This one has no grid, which favours R.
gaussian_bayes <- list(
  type = "Classification", library = "e1071",
  parameters = data.frame(parameter = "none", class = "character", label = "none"),
  grid = function(...) data.frame(none = "none"),
  fit = function(x, y, ...) e1071::naiveBayes(x, y),
  predict = function(modelFit, newdata, ...) predict(modelFit, newdata),
  prob = function(modelFit, newdata, ...) predict(modelFit, newdata, type = "raw")
)

youden_figures <- function(y, score) {
  curve <- roc(y, score, levels = c("control", "case"), direction = "<", quiet = TRUE)
  best <- coords(curve, "best", ret = c("sensitivity", "specificity", "ppv", "npv", "accuracy"))
  c(auc = as.numeric(auc(curve)), unlist(best[1, ]))
}

paper_protocol <- function(path, n_splits = 200, n_bootstraps = 1000) {
  set.seed(0)
  table <- read.delim(path, row.names = 1)
  y <- factor(ifelse(table$case == 1, "case", "control"))
  x <- as.data.frame(scale(table[names(table) != "case"]))
  control <- trainControl("LGOCV", n_splits, p = 0.8, classProbs = TRUE, summaryFunction = twoClassSummary,
                          savePredictions = "final")
  fit <- function(columns, method, ...) train(x[columns], y, method, metric = "ROC", trControl = control, ...)
  figures <- function(model) {
    rowMeans(sapply(split(model$pred, model$pred$Resample), function(held) youden_figures(held$obs, held$case)))
  }
  alone <- sapply(names(x), function(name) figures(fit(name, "glm")))
  net <- fit(names(x), "glmnet", tuneGrid = expand.grid(alpha = 0:10 / 10, lambda = 10^seq(-3, 0, length.out = 30)))
  frequency <- rowMeans(replicate(n_bootstraps, {
    rows <- sample(nrow(x), replace = TRUE)
    tuned <- cv.glmnet(as.matrix(x[rows, ]), y[rows], family = "binomial", alpha = net$bestTune$alpha)
    coef(tuned, s = "lambda.1se")[-1, 1] != 0
  }))
  size <- abs(coef(net$finalModel, s = net$bestTune$lambda)[-1, 1])
  composite <- rank(-frequency) + rank(-alone["auc", ]) + rank(-size)
  cap <- min(table(y)) %/% 10
  lapply(list(stable = order(-frequency)[1:cap], key = order(composite)[1:cap]), function(columns) {
    chosen <- cbind(x[columns], y)
    out_of_bag <- replicate(n_bootstraps, {
      rows <- sample(nrow(x), replace = TRUE)
      risk <- 1 - predict(glm(y ~ ., binomial, chosen[rows, ]), chosen[-rows, ], type = "response")
      if (length(unique(y[-rows])) == 2) youden_figures(y[-rows], risk) else rep(NA, 6)
    })
    models <- list(fit(columns, "glm"), fit(columns, "svmRadial"), fit(columns, "rf"), fit(columns, gaussian_bayes),
                   fit(columns, "nnet", trace = FALSE))
    list(names(x)[columns], sapply(models, figures), rowMeans(out_of_bag, na.rm = TRUE))
  })
}
