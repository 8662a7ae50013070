"""Why a candidate is worse."""
