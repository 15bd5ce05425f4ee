"""Names the ways of serving a request that change its price."""

from forge.core.responses import Variant

FAST_MODE: Variant = ("speed", "fast")
BATCH: Variant = ("processing", "batch")
FLEX: Variant = ("service_tier", "flex")
PRIORITY: Variant = ("service_tier", "priority")
FAST_TIER: Variant = ("service_tier", "fast")
ULTRAFAST: Variant = ("service_tier", "ultrafast")

#: What responses call each service tier. Any other tier costs the standard rates.
TIERS_BY_NAME = {
    "batch": BATCH,
    "flex": FLEX,
    "on_demand_flex": FLEX,
    "service_tier_flex": FLEX,
    "priority": PRIORITY,
    "on_demand_priority": PRIORITY,
    "service_tier_priority": PRIORITY,
    "fast": FAST_TIER,
    "ultrafast": ULTRAFAST,
}

#: For each provider, the published percentage of the standard rates that a variant costs.
#: These apply where genai-prices lists no rates for the variant.
PUBLISHED_PERCENT: dict[str, dict[Variant, int]] = {
    "anthropic": {BATCH: 50, PRIORITY: 100},  # its priority tier is paid for by contract
    "aws": {BATCH: 50, FLEX: 50, PRIORITY: 175},
    "google": {BATCH: 50, FLEX: 50, PRIORITY: 180},
    "groq": {BATCH: 50, FLEX: 100},
    "openai": {BATCH: 50, FLEX: 50},
}

#: The usual percentages, which make an estimate where a provider has published none.
USUAL_PERCENT = {FAST_MODE: 200, BATCH: 50, FLEX: 50, PRIORITY: 200, FAST_TIER: 200, ULTRAFAST: 600}

#: The percentage that each value of Anthropic's `inference_geo` costs, on top of any variant.
GEO_PERCENT = {"us": 110}
