tokens: 15970
usd: 0.0534005
tool_calls: 6
records: 14
