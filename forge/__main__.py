from forge.launch import main

raise SystemExit(main())
