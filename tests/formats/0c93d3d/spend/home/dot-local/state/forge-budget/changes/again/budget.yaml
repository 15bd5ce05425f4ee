tokens: 0
usd: 0.25
tool_calls: 0
records: 2
