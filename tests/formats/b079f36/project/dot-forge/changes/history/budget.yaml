tokens: 26370
usd: 0.0597005
tool_calls: 9
records: 21
