site_name: Kusari
site_dir: build/site
use_directory_urls: false  # so that it also opens from the disk
theme:
  name: readthedocs
  highlightjs: false  # which would come from the network
  navigation_depth: 2
  titles_only: true
hooks: [docs/site_hooks.py]
exclude_docs: |
  *.py
  __pycache__/
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - mdx_truly_sane_lists
validation:
  absolute_links: warn
  anchors: warn
  unrecognized_links: warn
