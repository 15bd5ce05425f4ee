tokens: 2200
usd: 2.923
tool_calls: 38
records: 8
