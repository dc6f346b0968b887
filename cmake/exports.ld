/* What a library file exports. Naming an entry point also pulls its adapter out of the core. */
EXTERN(opweld_library RegisterCustomOps getCreators setLoggerFinder getSafetyPluginCreator
       getPluginChecker)
VERSION {
  {
    global:
      opweld_library; RegisterCustomOps; getCreators; setLoggerFinder; getSafetyPluginCreator;
      getPluginChecker;
    local: *;
  };
}
