"""What a job asks for and what the site allows. Nothing here starts or changes anything."""
