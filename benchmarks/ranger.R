# The paper's sweep in R: a new ranger forest for each panel size on each split, with caret's settings.
suppressMessages({ library(data.table); library(ranger) })

auc <- function(y, score) (sum(rank(score)[y == 1]) - sum(y) * (sum(y) + 1) / 2) / (sum(y) * sum(y == 0))

# x: samples x features, in rank order. tested: a logical column per split. Returns splits x sizes.
ranger_sweep <- function(x, y, tested, threads = 1) {
  sapply(seq_len(ncol(x)), function(k) apply(tested, 2, function(test) {
    forest <- ranger(x = x[!test, 1:k, drop = FALSE], y = factor(y[!test]), num.trees = 500, probability = TRUE,
                     min.node.size = 1, oob.error = FALSE, num.threads = threads)
    auc(y[test], predict(forest, x[test, 1:k, drop = FALSE], num.threads = threads)$predictions[, "1"])
  }))
}

read_problem <- function() {
  table <- fread("problem.tsv")
  list(x = as.matrix(table[, .SD, .SDcols = patterns("^x")]), y = table$y,
       tested = as.matrix(table[, .SD, .SDcols = patterns("^split")]) == 1)
}

# The paper's whole selection, once, with no outer folds.
select_once <- function(matrix_file, sheet_file, threads = 2) {
  beta <- as.matrix(fread(matrix_file, nThread = threads), rownames = 1)
  sheet <- fread(sheet_file)
  y <- as.integer(sheet$diagnosis[match(colnames(beta), sheet$sample)] == "PDAC")
  m <- pmin(pmax(beta, 1e-4), 1 - 1e-4)
  fit <- limma::eBayes(limma::lmFit(log2(m / (1 - m)), cbind(1, y)))
  beta <- beta[which(p.adjust(fit$p.value[, 2], "BH") < 0.01 & abs(fit$coefficients[, 2]) > 0.5), ]
  difference <- rowMeans(beta[, y == 1], na.rm = TRUE) - rowMeans(beta[, y == 0], na.rm = TRUE)
  x <- apply(beta[head(order(-abs(difference)), 1000), ], 1, function(v) replace(v, is.na(v), median(v, na.rm = TRUE)))
  correlation <- abs(cor(x))
  kept <- 1
  for (j in seq_len(ncol(x))[-1]) if (all(correlation[j, kept] <= 0.9)) kept <- c(kept, j)
  fold <- ave(y, y, FUN = function(class) sample(rep_len(0:9, length(class))))
  colMeans(ranger_sweep(x[, head(kept, 100)], y, sapply(0:9, function(first) (fold - first) %% 10 < 3), threads))
}
