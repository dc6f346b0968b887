/* What a library for TensorRT's safety runtime alone exports. No other adapter is linked. */
EXTERN(opweld_library opweld_safety_runtime_creator)
getSafetyPluginCreator = opweld_safety_runtime_creator;
VERSION {
  {
    global: opweld_library; getSafetyPluginCreator;
    local: *;
  };
}
