"""The general widgets that panes are built from: a list, a pager, a prompt and so on."""
