tokens: 100
usd: 0.0015
tool_calls: 1
records: 2
