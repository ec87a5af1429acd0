from support.proxying import net  # noqa: F401
