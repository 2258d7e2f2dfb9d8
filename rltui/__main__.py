from rltui.cli.main import main

main()
