tokens: 2400
usd: 6.162
tool_calls: 0
records: 9
