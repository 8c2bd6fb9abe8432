"""Why a model fails, which labels are wrong, and which of several runs is the best."""
