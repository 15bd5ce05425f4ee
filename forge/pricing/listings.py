"""Finds the entry of genai-prices that a model id stands for, however a gateway spells the id."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# Not the package's current snapshot: other code in the process may replace that at any time.
from genai_prices.data import providers
from genai_prices.types import ModelInfo, ModelPrice, Provider

_SHEETS = {provider.id: provider for provider in providers}
#: Prefixes that genai-prices does not recognize, or takes for another provider.
_SHEET_BY_PREFIX = {
    "@cf": "cloudflare",
    "accounts": "fireworks",
    "azure-ai": "azure",
    "azure-openai": "azure",
    "fireworks-ai": "fireworks",
    "publishers": "google",
    "togetherai": "together",
}
#: Frameworks give these as the provider of any server that speaks the same protocol.
_PROTOCOLS = ("openai", "anthropic")
#: What such a server costs has nothing to do with any list.
_SELF_HOSTED = {
    "hosted_vllm",
    "llamafile",
    "lm_studio",
    "lmstudio",
    "ollama",
    "ollama_chat",
    "vllm",
}
#: These charge what the model's maker does, so the maker's list stands in for gaps in theirs.
_AT_MAKERS_PRICE = ("azure", "google", "openrouter")
#: Through any other gateway, an entry with no prices only means that they are not known.
_FREE_SHEETS = ("github-copilot", "openrouter")
#: How the providers that mark their free models write those ids. The list lacks many of them.
_OFFERED_FREE = re.compile(
    r"opencode(-zen)?/(big-pickle|grok-code|[^/]+-free)|(openrouter|kilo)/(.+:free|(.+/)?free)"
)
_GEMINI_API = ("gemini", "google-gla", "google_genai", "models")
#: Some models of these makers, such as embeddings, have names that do not give the maker away.
_MAKERS_OF_PLAIN_NAMES = ("openai", "google", "perplexity")

_AZURE_DATA_ZONE_PERCENT = 110
_BEDROCK_REGIONAL_PERCENT = 110
_BEDROCK_PERCENT_BY_PROFILE = {"global": 100, "us-gov": 120}

_BEDROCK_ID = re.compile(r"(?:(global|us-gov|apac|[a-z]{2})\.)?(?!system\.)([a-z]\w+)\.([a-z].*)")
_CLOUD_ENDING = re.compile(r"(-v\d+:\d+.*|(?<=\d)-v1|@.*)$")
_ROUTING_ENDING = re.compile(r":[a-z]+$")
_DATE = re.compile(r"-(20\d{6}|20\d\d-\d\d-\d\d|\d\d-20\d\d|\d\d-\d\d(?=$))")


class Listing(NamedTuple):
    """Points to the entry that prices a model."""

    sheet: str
    model: ModelInfo
    #: True where the entry is another model's or another provider's.
    estimated: bool = False
    #: How much of the entry's rates the gateway charges.
    percent: int = 100


def find_listing(model: str, provider: str | None = None) -> Listing | None:
    """Return the entry on the sheet of whoever served the model, else the nearest stand-in."""
    parts = _path(model)
    # `deepseek/x` may be an OpenRouter id, but `deepseek:x` and a given provider cannot be.
    provider_is_certain = model.lower().startswith(f"{parts[0]}:")
    if provider and provider not in _PROTOCOLS:
        parts.insert(0, provider.lower())
        provider_is_certain = True
    sheet = _sheet_of(parts, may_be_openrouter=not provider_is_certain)
    if sheet == "aws" or _BEDROCK_ID.fullmatch(parts[-1]):
        listing = _on_bedrock(parts[-1])
    elif sheet:
        listing = _on_gateway(sheet, parts, provider_is_certain)
    else:
        listing = _from_maker(parts[-1]) or _stand_in(parts[-1])
    if listing and _is_free(listing.model):
        offered = len(parts) == 1 or sheet in _FREE_SHEETS or parts[0] in _GEMINI_API
        return listing if offered and not _SELF_HOSTED.intersection(parts) else None
    return _as_estimate(listing) if _SELF_HOSTED.intersection(parts) else listing


def is_offered_free(model: str, provider: str | None) -> bool:
    """Return whether the provider, which the id may name instead, calls this model free."""
    name = model if provider in (None, *_PROTOCOLS) else f"{provider}/{model}"
    return bool(_OFFERED_FREE.fullmatch(re.sub(r"^([\w-]+):", r"\1/", name.lower())))


def makers_listing(model: str) -> Listing | None:
    """Return the maker's own entry for a model, which lists more variants than a gateway's."""
    name = _path(model)[-1]
    bedrock_id = _BEDROCK_ID.fullmatch(name)
    return _from_maker(bedrock_id[3] if bedrock_id else name)


def _standard_prices(model: ModelInfo) -> list[ModelPrice]:
    """Return the standard prices of an entry for each of its dates and times, oldest first."""
    if isinstance(model.prices, list):
        return [each.prices for each in model.prices]
    return [model.prices]


def _is_free(model: ModelInfo) -> bool:
    """Return whether an entry's latest prices charge nothing at all."""
    return not any(any(vars(prices).values()) for prices in _standard_prices(model)[-1:])


def _path(model: str) -> list[str]:
    """Return the gateway prefixes of an id, followed by the model's own name."""
    name = model.lower().partition("[")[0].strip()  # Claude Code adds [1m]
    parts = []
    for part in name.split("/"):
        prefix, _, rest = part.partition(":")  # pydantic-ai and LangChain write provider:model
        names_provider = prefix in _SELF_HOSTED or (_sheet_named(prefix) and _is_word(prefix))
        parts += [prefix, rest] if rest and names_provider else [part]
    return parts


def _is_word(prefix: str) -> bool:
    """Tell `mistral:` from a model such as `mistral-7b:free`, which also names the provider."""
    return re.fullmatch(r"[a-z]+([-_][a-z]+)?", prefix) is not None and not _from_maker(prefix)


def _sheet_named(prefix: str) -> str | None:
    name = prefix.replace("_", "-")
    if name in _SHEET_BY_PREFIX or name in _SHEETS:
        return _SHEET_BY_PREFIX.get(name, name)
    if "bedrock" in name:  # also in an ARN
        return "aws"
    for provider in providers:
        if provider.provider_match and provider.provider_match.is_match(prefix):
            return provider.id
    return None


def _sheet_of(parts: list[str], *, may_be_openrouter: bool) -> str | None:
    """Return the sheet that the outermost known prefix names."""
    for index, prefix in enumerate(parts[:-1]):
        if may_be_openrouter or index > 0:
            vendor_and_model = "/".join(parts[index:])
            names = vendor_and_model, _ROUTING_ENDING.sub("", vendor_and_model)
            if _on_sheet("openrouter", names):
                return "openrouter"
        sheet = _sheet_named(prefix)
        if sheet:
            return sheet
    return "google" if "@" in parts[-1] else None  # only Vertex AI writes model@date


def _on_gateway(sheet: str, parts: list[str], provider_is_certain: bool) -> Listing | None:
    names = ["/".join(parts[index:]) for index in range(len(parts))]
    unrouted = [_ROUTING_ENDING.sub("", name) for name in names]
    # Perplexity's `sonar` is not its `perplexity/sonar`, so the id as it was given comes first.
    in_order = [*names[1:], names[0]] if provider_is_certain else names
    listing = _on_sheet(sheet, [name for each in in_order for name in _spellings(each)])
    if not listing:
        maker = _from_maker(parts[-1])
        same_price = maker and (sheet in _AT_MAKERS_PRICE or maker.sheet == sheet)
        if maker and same_price and names == unrouted and not _is_free(maker.model):
            listing = maker
        else:
            listing = (
                _as_estimate(_on_sheet(sheet, unrouted))
                or _stand_in(unrouted[-1])
                or _as_estimate(_on_sheet("openrouter", unrouted[:-1]))
                or _newest_of_family(_SHEETS.get(sheet), unrouted)
            )
    if listing and sheet == "azure" and {"us", "eu"}.intersection(parts):
        return listing._replace(percent=_AZURE_DATA_ZONE_PERCENT)
    return listing


def _on_bedrock(name: str) -> Listing | None:
    bedrock_id = _BEDROCK_ID.fullmatch(name)
    profile, vendor, model = bedrock_id.groups() if bedrock_id else (None, "", name)
    names = [name]
    if profile not in _BEDROCK_PERCENT_BY_PROFILE:
        names += [f"us.{vendor}.{model}", f"{vendor}.{model}"]  # all regions cost the same
    # Bedrock's newer endpoint leaves the revision off some ids.
    listing = _on_sheet("aws", [each + end for end in ("", "-v1:0", "-1:0") for each in names])
    if listing and profile == "us-gov" and profile not in listing.model.id:
        return _at_percent(_stand_in(model), profile) or _as_estimate(listing)
    return listing or _at_percent(_stand_in(model), profile)


def _at_percent(listing: Listing | None, profile: str | None) -> Listing | None:
    percent = _BEDROCK_PERCENT_BY_PROFILE.get(profile or "", _BEDROCK_REGIONAL_PERCENT)
    return listing._replace(sheet="aws", percent=percent) if listing else None


def _from_maker(name: str) -> Listing | None:
    for sheet in [*(maker.id for maker in _makers(name)), *_MAKERS_OF_PLAIN_NAMES]:
        listing = _on_sheet(sheet, _spellings(name))
        if listing:
            return listing
    return None


def _stand_in(name: str) -> Listing | None:
    """Return, as an estimate, the maker's entry for this model or for its newest relative."""
    listing = _as_estimate(_from_maker(name))
    for maker in _makers(name):
        listing = listing or _newest_of_family(maker, [_CLOUD_ENDING.sub("", name)])
    return listing


def _as_estimate(listing: Listing | None) -> Listing | None:
    """A free entry makes no estimate, since an unknown price is never zero."""
    return listing._replace(estimated=True) if listing and not _is_free(listing.model) else None


def _makers(name: str) -> list[Provider]:
    return [each for each in providers if each.model_match and each.model_match.is_match(name)]


def _spellings(name: str) -> Iterator[str]:
    yield name
    plain = _CLOUD_ENDING.sub("", name)
    if plain != name:
        yield plain
    if plain.startswith("claude") and "." in plain:  # gateways write 5.1 for Anthropic's 5-1
        yield plain.replace(".", "-")


def _on_sheet(sheet: str, names: Iterable[str]) -> Listing | None:
    provider = _SHEETS.get(sheet)
    for name in names:
        model = provider.find_model(name, all_providers=providers) if provider else None
        if model and _prices_tokens(model):
            return Listing(sheet, model)
    return None


def _prices_tokens(model: ModelInfo) -> bool:
    """An entry that charges by the minute or the page would make tokens look free."""
    by_token = any(each.input_mtok or each.output_mtok for each in _standard_prices(model))
    return by_token or _is_free(model)


def _newest_of_family(provider: Provider | None, names: list[str]) -> Listing | None:
    if provider is None:
        return None
    families = [_family_and_version(name)[0] for name in names]
    members = [
        model
        for model in provider.models
        if _family_and_version(model.id)[0] in families
        and _prices_tokens(model)
        and not _is_free(model)
    ]
    newest = max(members, key=lambda model: _family_and_version(model.id)[1], default=None)
    return Listing(provider.id, newest, estimated=True) if newest else None


def _family_and_version(name: str) -> tuple[list[str], list[int]]:
    """`claude-opus-5-6` is version 5.6 of (claude, opus)."""
    parts = re.split(r"[-.]", _DATE.sub("", name.lower()))
    words = [part for part in parts if not part.isdecimal() and part not in ("latest", "preview")]
    return words, [int(part[:20]) for part in parts if part.isdecimal()]
