"""List prices: `[prices]`, else genai-prices, else a marked estimate."""
