"""``python -m kusari``"""

from kusari.cli import main

raise SystemExit(main())
