from dpcli.cli.main import main

main()
