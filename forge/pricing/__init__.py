"""Prices responses: by `[prices]`, the provider's own figure, genai-prices or a marked estimate."""
