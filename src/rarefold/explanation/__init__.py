"""Why a model answers as it does: Shapley values, and reasons in the user's terms."""
