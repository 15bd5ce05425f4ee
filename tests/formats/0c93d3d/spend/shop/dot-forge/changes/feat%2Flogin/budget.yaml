tokens: 1200
usd: 2.506
tool_calls: 0
records: 2
