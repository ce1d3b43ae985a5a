from tests.io.conftest import no_kernel_faults  # noqa: F401
