"""`auto` for segmentation."""

from cotea_core.methods.catalog import NoParams
from cotea_core.methods.dense.dacs import Dacs
from cotea_core.methods.uda_params import DacsParams
from cotea_core.training.method import Setup


class DenseAuto(Dacs):
    def __init__(self, setup: Setup, params: NoParams) -> None:
        super().__init__(setup, DacsParams())
