tokens: 100
usd: 0.000075
tool_calls: 1
records: 2
