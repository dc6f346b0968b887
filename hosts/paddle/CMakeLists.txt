# Paddle has no stable ABI, so the adapter ships as source.
install(DIRECTORY ../paddle ../common DESTINATION share/opweld/hosts
        FILES_MATCHING PATTERN "*.hpp" PATTERN "*.cpp")
