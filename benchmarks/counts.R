# edgeR's and limma's answers for a matrix of counts (features x samples), and a group (0, 1, ...) for each sample.
suppressMessages(library(edgeR))

normalised <- function(counts) calcNormFactors(DGEList(counts))

# Features x groups: the moderated t of each group against the mean of the others.
voom_t <- function(counts, groups) {
  design <- model.matrix(~ 0 + factor(groups))
  k <- ncol(design)
  contrasts <- (diag(k) * k - 1) / (k - 1)
  unname(eBayes(contrasts.fit(lmFit(voom(normalised(counts), design), design), contrasts))$t)
}

# Features x groups: the quasi-likelihood F test of each group against all the other samples.
ql_tests <- function(counts, groups, trend = FALSE) {
  y <- normalised(counts)
  all_groups <- model.matrix(~ factor(groups))
  y <- if (trend) estimateDisp(y, all_groups, tagwise = FALSE) else estimateGLMCommonDisp(y, all_groups)
  tests <- lapply(sort(unique(groups)), function(group) {
    glmQLFTest(glmQLFit(y, model.matrix(~ I(groups == group)), abundance.trend = trend))$table
  })
  list(dispersion = y$common.dispersion, p = sapply(tests, `[[`, "PValue"), change = sapply(tests, `[[`, "logFC"))
}

read_counts <- function() unname(t(as.matrix(data.table::fread("counts.tsv", header = FALSE))))
read_groups <- function() scan("groups.txt", quiet = TRUE)
