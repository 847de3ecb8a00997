# Times one R peer: Rscript peers.R FOLDER PEER SHAPE MEMBERS LINK PACKAGE. It reports as measure.py does.
arguments <- commandArgs(TRUE)
folder <- arguments[1]
members <- as.integer(arguments[4])
link <- arguments[5]
invisible(loadNamespace(arguments[6]))
shapes <- jsonlite::fromJSON(file.path(folder, "shapes.json"))

# The files are in row-major order, so a matrix arrives transposed.
read <- function(name) {
  shape <- shapes[[name]]
  values <- readBin(file.path(folder, paste0(name, ".bin")), "double", prod(shape))
  if (length(shape) == 2) matrix(values, shape[2]) else values
}

with_errors <- function(coef, information) list(coef, sqrt(diag(solve(information))))
vgam <- function(family) function(X, y, ...) {
  fit <- VGAM::vglm(ordered(y) ~ X, family)
  list(VGAM::coef(fit) * rep(c(1, -1), c(max(y), ncol(X))), sqrt(diag(VGAM::vcov(fit))))
}
rms_peer <- function(fitter) function(X, y, weights = NULL, start = NULL, errors = TRUE) {
  signs <- rep(c(-1, 1), c(max(y), ncol(X)))
  fit <- if (is.null(start)) fitter(X, y, compstats = FALSE) else
    fitter(X, y, weights = weights, initial = start * signs, compstats = FALSE)
  se <- if (errors) sqrt(Matrix::diag(rms::infoMxop(fit$info.matrix, invert = TRUE)))
  list(fit$coefficients * signs, se)
}

# Each gives coefficients and standard errors in jaxglm's order and signs.
peer <- switch(arguments[2],
  lrm.fit = rms_peer(rms::lrm.fit),
  # rms models P(Y >= j), which swaps the two skewed links.
  orm.fit = rms_peer(function(...) {
    rms::orm.fit(..., family = switch(link, logit = "logistic", loglog = "cloglog", link))
  }),
  clm.fit = function(X, y, weights = rep(1, length(y)), start = NULL, ...) {
    given <- list(factor(y), cbind("(Intercept)" = 1, X), weights = weights, control = list(convergence = "silent"))
    fit <- do.call(ordinal::clm.fit, given)
    with_errors(fit$coefficients, fit$Hessian)
  },
  fastglm = local({
    families <- list(binomial(link), poisson())
    function(X, y, ...) {
      fit <- fastglm::fastglmPure(cbind(1, X), y, families[[1 + (max(y) > 1)]], method = 2L)
      list(fit$coefficients, if (link == "logit") fit$se)  # its errors are from the expected information
    }
  }),
  logistf = function(X, y, ...) list(logistf::logistf(y ~ X, pl = FALSE)$coefficients, NULL),
  glmnet = function(X, y, ...) {
    family <- if (all(y %in% 0:1)) "binomial" else "gaussian"
    fit <- glmnet::glmnet(X, y, family, alpha = 0.5, lambda = 0.01, standardize = FALSE, control = list(thresh = 1e-9))
    list(as.numeric(coef(fit)), NULL)
  },
  # The first two columns have a slope at each split, which these peers list in other orders.
  clm.nominal = function(X, y, ...) {
    fit <- ordinal::clm.fit(factor(y), cbind("(Intercept)" = 1, X[, -(1:2)]), N = cbind("(Intercept)" = 1, X[, 1:2]),
                            control = list(convergence = "silent"))
    with_errors(fit$coefficients * rep(c(1, -1, 1), c(4, 8, ncol(X) - 2)), fit$Hessian)
  },
  cumulative = function(X, y, ...) {
    free <- X[, 1:2]
    rest <- X[, -(1:2)]
    fit <- VGAM::vglm(ordered(y) ~ free + rest, VGAM::cumulative(parallel = FALSE ~ free))
    list(VGAM::coef(fit) * rep(c(1, -1), c(4, ncol(X) + 6)), NULL)
  },
  clm.scale = function(X, y, ...) {
    fit <- ordinal::clm.fit(factor(y), cbind("(Intercept)" = 1, X), S = cbind("(Intercept)" = 1, X[, 1:2]))
    with_errors(fit$coefficients, fit$Hessian)
  },
  acat = vgam(VGAM::acat(reverse = TRUE, parallel = TRUE)),
  sratio = vgam(VGAM::sratio(parallel = TRUE))
)

X <- t(read("X"))
colnames(X) <- paste0("x", seq_len(ncol(X)))
y <- if (!is.null(shapes$y)) read("y")
frame <- formula <- NULL  # global, where the tools that refit look for them
member <- switch(arguments[3],
  single = function(i) peer(X, y),
  tool = local({
    frame <<- data.frame(X, y = if (max(y) > 1) ordered(y) else y)
    formula <<- reformulate(colnames(X), "y", env = globalenv())
    fit <- if (max(y) > 1) ordinal::clm(formula, data = frame) else glm(formula, binomial, frame)
    if (arguments[2] == "avg_slopes") marginaleffects::avg_slopes(fit, head(frame), variables = "x1")  # loads more packages
    function(i) switch(arguments[2],
      confint = list(suppressMessages(confint(fit))[colnames(X), ], NULL),
      confint.each = list(suppressMessages(confint(fit, colnames(X)[i])), NULL),
      drop1 = list(drop1(fit, test = "Chisq")$LRT[-1], NULL),
      stepAIC = list(1 * (colnames(X) %in% names(coef(MASS::stepAIC(fit, trace = 0)))), NULL),
      avg_slopes = as.list(as.data.frame(marginaleffects::avg_slopes(fit, variables = colnames(X)[i]))[c("estimate", "std.error")])
    )
  }),
  bootstrap = local({
    weights <- read("weights")
    start <- peer(X, y)[[1]]
    function(i) {
      drawn <- which(weights[, i] > 0)
      list(peer(X[drawn, ], y[drawn], weights[drawn, i], start, errors = FALSE)[[1]], NULL)
    }
  }),
  groups = local({
    ends <- cumsum(read("sizes"))
    members <<- min(members, length(ends))
    function(i) {
      rows <- (c(0, ends)[i] + 1):ends[i]
      peer(X[rows, ], y[rows])
    }
  }),
  outcomes = local({
    Y <- read("Y")
    function(i) peer(X, Y[, i])
  }),
  scan = local({
    G <- read("G")
    start <- c(peer(X, y)[[1]], 0)
    function(i) lapply(peer(cbind(X, g = G[, i]), y, rep(1, length(y)), start), tail, 1)
  })
)

call <- function() {
  if (members == 1) list(member(1)) else parallel::mclapply(seq_len(members), member, mc.cores = parallel::detectCores())
}
seconds <- function(work) system.time(work, gcFirst = FALSE)[["elapsed"]]

# A loop's time is scaled up, so whatever its first member loads must be loaded before the clock starts.
if (members > 1 && arguments[3] != "tool") invisible(member(1))
first <- seconds(found <- call())
times <- if (first > 3) first else replicate(if (first > 0.4) 1 else 3, seconds(call()))
stack <- function(part) if (!is.null(found[[1]][[part]])) unname(do.call(rbind, lapply(found, `[[`, part)))
report <- list(first = first, seconds = median(times), coef = stack(1), se = stack(2))
jsonlite::write_json(report, file.path(folder, "report.json"), auto_unbox = TRUE, digits = NA, null = "null", na = "null")
