from support.model_traffic import traffic  # noqa: F401
from support.proxying import net  # noqa: F401
