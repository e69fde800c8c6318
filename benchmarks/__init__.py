"""Speed, beside baselines that a competent user would write."""
