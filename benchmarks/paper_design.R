# The paper's whole design in R, with no outer folds: five datasets and two contrasts. Needs ranger.R.

# The top 1,000 features of one modality, as samples x features. Gaps are filled first, as in the paper.
top_features <- function(x, y, is_beta) {
  tested <- if (is_beta) log2(pmax(x, 1e-4) / pmax(1 - x, 1e-4)) else x
  fit <- limma::eBayes(limma::lmFit(tested, cbind(1, y)))
  significant <- p.adjust(fit$p.value[, 2], "BH") < 0.01 & abs(fit$coefficients[, 2]) > 0.5
  if (sum(significant) < 10) significant[] <- TRUE  # as methylmark does
  x <- x[which(significant), , drop = FALSE]
  t(x[head(order(-abs(rowMeans(x[, y == 1]) - rowMeans(x[, y == 0]))), 1000), , drop = FALSE])
}

sweep_dataset <- function(tops, y, threads) {
  turns <- order(unlist(lapply(tops, function(top) seq_len(ncol(top)))))
  limit <- rep(ifelse(names(tops) == "methylation", 0.9, 0.7), sapply(tops, ncol))[turns]
  x <- do.call(cbind, tops)[, turns]
  correlation <- abs(cor(x))
  kept <- 1
  for (j in seq_len(ncol(x))[-1]) if (all(correlation[j, kept] <= pmax(limit[j], limit[kept]))) kept <- c(kept, j)
  fold <- ave(y, y, FUN = function(class) sample(rep_len(0:9, length(class))))
  colMeans(ranger_sweep(x[, head(kept, 100)], y, sapply(0:9, function(first) (fold - first) %% 10 < 3), threads))
}

paper_design <- function(threads = 2) {
  sheet <- fread("samples.tsv")
  omics <- sapply(c("methylation", "mrna", "mirna"), simplify = FALSE, function(name) {
    x <- as.matrix(fread(paste0(name, ".tsv"), nThread = threads), rownames = 1)
    gaps <- which(is.na(x), arr.ind = TRUE)
    if (nrow(gaps)) x[gaps] <- matrixStats::rowMedians(x, na.rm = TRUE)[gaps[, 1]]
    if (name == "methylation") x else limma::normalizeQuantiles(x)
  })
  for (control in c("healthy", "CP")) {
    chosen <- sheet[diagnosis %in% c("PDAC", control)]
    y <- as.integer(chosen$diagnosis == "PDAC")
    tops <- Map(function(x, name) top_features(x[, chosen$sample], y, name == "methylation"), omics, names(omics))
    for (parts in list("methylation", "mrna", "mirna", c("mrna", "methylation"), c("mrna", "mirna"))) {
      aucs <- sweep_dataset(tops[parts], y, threads)
      cat(control, parts, "sizes", length(aucs), "best AUC", max(aucs), "CPU s so far", sum(proc.time()[1:2]), "\n")
    }
  }
}
