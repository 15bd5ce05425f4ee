tokens: 0
usd: 0.00
tool_calls: 0
records: 0
