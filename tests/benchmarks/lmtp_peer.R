# The change in the risk of death under "give the pressor below 70", by lmtp's sequentially doubly
# robust estimator. Called by lmtp_peer.py with a wide table and a list of learners.
suppressMessages({
  library(lmtp)
  library(SuperLearner)
})
arguments <- commandArgs(TRUE)
wide <- read.csv(arguments[1])
learners <- strsplit(arguments[2], ",")[[1]]
steps <- 0:7
treatments <- paste0("pressor_", steps)
shifted <- wide
for (step in steps) {
  is_low <- which(wide[[paste0("low_", step)]] == 1)
  shifted[is_low, paste0("pressor_", step)] <- 1
}
set.seed(1)
started <- proc.time()
fit <- lmtp_sdr(
  wide, treatments, paste0("died_", steps),
  baseline = "old",
  time_vary = lapply(steps, function(step) paste0(c("map_", "low_", "lactate_", "total_"), step)),
  shifted = shifted, k = 1, mtp = TRUE, outcome_type = "survival",
  learners_outcome = learners, learners_trt = learners, folds = 5,
  control = lmtp_control(.learners_outcome_folds = 2, .learners_trt_folds = 2)
)
seconds <- sum((proc.time() - started)[1:2])
# lmtp estimates survival. Pairing it with the observed survival gives the narrowest fair interval.
survived <- 1 - wide$died_7
error <- sd(fit$estimate@eif - survived) / sqrt(nrow(wide))
cat(mean(survived) - fit$estimate@x, error, seconds, "\n")
