tokens: 100
usd: 2.5003
tool_calls: 1
records: 3
