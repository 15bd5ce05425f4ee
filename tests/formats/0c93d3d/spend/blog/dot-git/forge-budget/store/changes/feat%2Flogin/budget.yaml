tokens: 0
usd: 1.00
tool_calls: 0
records: 1
