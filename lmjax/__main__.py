from lmjax.cli.main import main

main()
