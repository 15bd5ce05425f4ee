tokens: 1201
usd: 0.42
tool_calls: 37
records: 6
