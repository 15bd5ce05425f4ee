tokens: 0
usd: 0.25
tool_calls: 2
records: 1
