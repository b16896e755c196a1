from memcart.cli.main import main

main()
