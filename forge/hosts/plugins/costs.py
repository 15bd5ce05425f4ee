"""Reads the cost that a host which reaches many providers gives for a response."""

from forge.pricing.reported import nanos_of


def host_cost(dollars: object, *, from_provider: bool = False) -> int | None:
    """Return a host's figure in nano-dollars, or None if Forge should price the response itself.

    A host writes 0 for a model that it has no price for, so only a provider's own 0 means free.
    """
    # Sums of floats end in stray digits, which would otherwise be rounded up.
    nanos = nanos_of(round(dollars, 12) if isinstance(dollars, float) else dollars)
    return nanos if nanos or from_provider else None
