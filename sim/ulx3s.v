// A ULX3S as far as its self-test uses it: the oscillator, a serial terminal and four LEDs, with
// models of the ECP5's pin buffers and PLL. It prints each line that the board sends, then the
// LEDs; after the first line it presses a key, which starts the test again.
`timescale 1ns / 1ps

module bench;
  parameter real BAUD = 115200.0;
  parameter real LIMIT_NS = 1e8;
  localparam real BIT_NS = 1e9 / BAUD;

  reg oscillator = 0, rx = 1;
  wire tx;
  wire [3:0] leds;
  always #20 oscillator = !oscillator;

  top board (
    .clk25_0__io(oscillator), .uart_0__rx__io(rx), .uart_0__tx__io(tx),
    .led_0__io(leds[0]), .led_1__io(leds[1]), .led_2__io(leds[2]), .led_3__io(leds[3])
  );

  task read_line;
    reg [7:0] character;
    integer place;
    begin
      character = 0;
      while (character !== "\n") begin
        @(negedge tx) #(BIT_NS / 2);
        for (place = 0; place < 8; place = place + 1) #(BIT_NS) character[place] = tx;
        #(BIT_NS) if (tx !== 1) $display("no stop bit");
        $write("%c", character);
      end
      $display("leds %b", leds[2:0]);
    end
  endtask

  initial begin
    wait (tx === 1) read_line;
    rx = 0;
    // A short test answers before the key's first bit has ended, so listen meanwhile.
    fork
      #(BIT_NS) rx = 1;
      begin read_line; end
    join
    $finish;
  end

  initial begin
    repeat (1000) #(LIMIT_NS / 1000);
    $display("the board is silent");
    $finish;
  end
endmodule

module IB (input I, output O);
  assign O = I;
endmodule

module OB (input I, output O);
  assign O = I;
endmodule

module OBZ (input I, input T, output O);
  assign O = T ? 1'bz : I;
endmodule

// With CLKOP fed back, the output is the input times CLKFB_DIV over CLKI_DIV. It locks only if its
// oscillator is then within 400 to 800 MHz.
module EHXPLLL (input CLKI, CLKFB, RST, STDBY, output reg CLKOP = 0, output reg LOCK = 0);
  parameter CLKI_DIV = 1, CLKFB_DIV = 1, CLKOP_DIV = 1, CLKOP_CPHASE = 0, FEEDBK_PATH = "CLKOP";
  real first_edge, period;

  initial begin
    @(posedge CLKI) first_edge = $realtime;
    @(posedge CLKI) period = ($realtime - first_edge) * CLKI_DIV / CLKFB_DIV;
    forever #(period / 2) CLKOP = !CLKOP;
  end

  initial begin
    repeat (8) @(posedge CLKI);
    LOCK = period / CLKOP_DIV >= 1.25 && period / CLKOP_DIV <= 2.5;
  end
endmodule
