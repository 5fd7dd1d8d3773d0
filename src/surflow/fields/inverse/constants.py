"""The sizes that shape the model of an inverse problem."""

from dataclasses import dataclass

from surflow.common.registry import register


@register("fields.InverseConstants")
@dataclass(frozen=True)
class InverseConstants:
    """A model file records these, so a change of a default leaves saved models as they were.

    Attributes:
        reach: how many cells on each side of a map's cell its network sees.
        site_features: how many static features each place has: as many as `Climatology.fit` makes.
        components: the size of the logistic mixture for a map's cell.
        hidden: the widths of the hidden layers of the network that gives that mixture.
        profile_components: the size of the logistic mixtures in the couplings of a profile's flow.
        profile_coupling_hidden: the widths of the hidden layers of those couplings.
        profile_affine_hidden: the same for the conditional affine map that comes before them.
        kriged: whether maps keep their coasts and bounds, under `kriged.KrigedMaps`. In files of
            format 1 they do not.
    """

    reach: int = 2
    site_features: int = 5
    components: int = 6
    hidden: tuple[int, ...] = (64, 64)
    profile_components: int = 4
    profile_coupling_hidden: tuple[int, ...] = (64,)
    profile_affine_hidden: tuple[int, ...] = (32,)
    kriged: bool = True
