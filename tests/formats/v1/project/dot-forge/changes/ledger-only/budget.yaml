tokens: 9
usd: 0.01
tool_calls: 1
records: 2
