"""The `learn-kernel` command."""

from dpcli.cli.options import Output, TableArgument
from dpcli.settings.learn_kernel import KernelSettings


def learn_kernel(table: TableArgument, output: Output, settings: KernelSettings) -> None:
    """Learn which states clinicians treat alike.

    Example: dpcli learn-kernel cohort.parquet -o kernel.npz
    """
    from dpcli.api.learn_kernel import learn_kernel
    from dpcli.data import storage
    from dpcli.data.sources import read_table

    storage.write(learn_kernel(read_table(table), settings), output)
