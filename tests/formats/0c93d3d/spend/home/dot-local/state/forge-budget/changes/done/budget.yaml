tokens: 0
usd: 2.50
tool_calls: 4
records: 4
